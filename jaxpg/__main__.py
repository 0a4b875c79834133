from jaxpg.cli.main import main

main()
