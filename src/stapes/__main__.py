from stapes.cli import main

main()
