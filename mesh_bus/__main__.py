from mesh_bus.cli.main import main

main()
