"""An adversary that looks for one home's appliances in what hushgrid releases.

Take data from `data.synthetic_data` or `recorded.recorded_data`, give it to `sweep.run_audit` with
`adversaries.built_in()` or your own, and save the result with `report.write_audit`. Nothing is
imported here, so that `results.load_audit` stays light.
"""
