"""An adversary that looks for one home's appliances in what hushgrid releases."""
