from wattsmith.cli.main import main

main()
