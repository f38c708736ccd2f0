from mcdcli.cli.app import main

main()
