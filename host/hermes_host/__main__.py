from hermes_host.frontends.cli import main

main(prog_name="hermes-kernel")
