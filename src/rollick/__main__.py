from rollick.cli.main import main

main()
