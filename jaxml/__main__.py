from jaxml.cli import main

main()
