from quantize.cli.main import main

main()
