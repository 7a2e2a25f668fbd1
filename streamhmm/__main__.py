from streamhmm.cli.main import main

main(prog_name="streamhmm")
