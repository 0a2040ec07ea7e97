from gpuscale_model.cli import main

main()
