from jaxcomp.cli import main

main()
