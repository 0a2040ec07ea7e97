from gpuscale.cli import main

main()
