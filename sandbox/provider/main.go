// Pulumi's Kubernetes provider, for machines that cannot download the released plugin.
package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

func main() {
	// The schema serves only SDK generation, so an empty one will do.
	provider.Serve("kubernetes", "4.25.0", []byte("{}"), nil)
}
