"""Pulumi runs this folder in two ways: as the program of our stacks, and as a plugin."""

import pulumi

if pulumi.runtime.get_root_resource():
    from stacks import run

    run()
else:
    from gpufleet.provider.server import main

    main()
