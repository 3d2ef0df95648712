from seqserve.commands.main import main

main()
