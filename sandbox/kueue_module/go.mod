// Kueue's controller. The newest version that Go can fetch has the CRDs that the tests load.
module gpufleet.io/sandbox/kueue

go 1.26

require sigs.k8s.io/kueue v0.17.8

tool sigs.k8s.io/kueue/cmd/kueue
