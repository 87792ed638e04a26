from hushgrid.main import main

main()
