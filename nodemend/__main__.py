from nodemend.cli import main

main()
