// A Pulumi engine that can run YAML programs and add packages, which conda-forge's cannot.
module gpufleet.io/sandbox/engine

go 1.25

// Later engines do not compile with this YAML host.
require (
	github.com/pulumi/pulumi-yaml v1.36.0
	github.com/pulumi/pulumi/pkg/v3 v3.245.0
	github.com/pulumi/pulumi/sdk/v3 v3.245.0
)

tool (
	github.com/pulumi/pulumi-yaml/cmd/pulumi-language-yaml
	github.com/pulumi/pulumi/pkg/v3/cmd/pulumi
)
