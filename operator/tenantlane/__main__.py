from tenantlane.cli.main import main

main()
