// Runs NVIDIA's upgrade library on the nodes of each NVIDIADriver, several times a second.
//
// Usage: upgrader KUBECONFIG
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	policies "github.com/NVIDIA/k8s-operator-libs/api/upgrade/v1alpha1"
	"github.com/NVIDIA/k8s-operator-libs/pkg/upgrade"
	"github.com/go-logr/logr"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
)

const ownerLabel = "nvidia.com/gpu-operator.driver.owner"

var driverLabels = map[string]string{"app.kubernetes.io/component": "nvidia-driver"}

type driver struct {
	Metadata meta.ObjectMeta
	Spec     struct{ UpgradePolicy json.RawMessage }
}

// policy returns the driver's upgradePolicy, with the operator's default for each missing field.
func (d driver) policy() (*policies.DriverUpgradePolicySpec, error) {
	quarter := intstr.FromString("25%")
	policy := &policies.DriverUpgradePolicySpec{
		AutoUpgrade:         true,
		MaxParallelUpgrades: 1,
		MaxUnavailable:      &quarter,
		PodDeletion:         &policies.PodDeletionSpec{TimeoutSecond: 300},
		DrainSpec:           &policies.DrainSpec{TimeoutSecond: 300},
	}
	if d.Spec.UpgradePolicy == nil {
		return policy, nil
	}
	return policy, json.Unmarshal(d.Spec.UpgradePolicy, policy)
}

// usesGPU tells the library which pods to evict. Every claim in the sandbox is for a GPU.
func usesGPU(pod core.Pod) bool {
	uses := len(pod.Spec.ResourceClaims) > 0
	for _, container := range pod.Spec.Containers {
		// The API server refuses a request for a GPU that has no limit.
		for name := range container.Resources.Limits {
			kind, isNVIDIA := strings.CutPrefix(name.String(), "nvidia.com/")
			uses = uses || isNVIDIA && (strings.HasPrefix(kind, "gpu") || strings.HasPrefix(kind, "mig-"))
		}
	}
	return uses && (pod.Status.Phase == core.PodPending || pod.Status.Phase == core.PodRunning)
}

// loadsSameDriver lets the library restart a driver's pod without evicting anything.
func loadsSameDriver(running, wanted *core.PodSpec) (bool, error) {
	// The only variable is a digest of the driver's settings.
	return running.Containers[0].Env[0].Value == wanted.Containers[0].Env[0].Value, nil
}

// ownedBy returns the part of the cluster's state that is about one NVIDIADriver's nodes.
func ownedBy(name string, all *upgrade.ClusterUpgradeState) *upgrade.ClusterUpgradeState {
	part := upgrade.NewClusterUpgradeState()
	for step, nodes := range all.NodeStates {
		for _, it := range nodes {
			if it.Node.Labels[ownerLabel] == name {
				part.NodeStates[step] = append(part.NodeStates[step], it)
			}
		}
	}
	return &part
}

// applyIfComplete waits while a node's new driver pod is not scheduled yet. The library overlooks
// such a node, and at this pace would often start on another one beyond the pool's limit.
func applyIfComplete(ctx context.Context, api kubernetes.Interface, name string, pool *upgrade.ClusterUpgradeState, apply func() error) error {
	state := upgrade.UpgradeStatePodRestartRequired
	selector := ownerLabel + "=" + name + "," + upgrade.GetUpgradeStateLabelKey() + "=" + state
	restarting, err := api.CoreV1().Nodes().List(ctx, meta.ListOptions{LabelSelector: selector})
	if err != nil || len(restarting.Items) > len(pool.NodeStates[state]) {
		return err
	}
	return apply()
}

// pause takes the state's label off the nodes and leaves any cordon, as the operator does.
func pause(ctx context.Context, api kubernetes.Interface, pool *upgrade.ClusterUpgradeState) (err error) {
	patch := []byte(`{"metadata": {"labels": {"` + upgrade.GetUpgradeStateLabelKey() + `": null}}}`)
	delete(pool.NodeStates, upgrade.UpgradeStateUnknown)
	for _, nodes := range pool.NodeStates {
		for _, it := range nodes {
			_, failure := api.CoreV1().Nodes().Patch(ctx, it.Node.Name, types.MergePatchType, patch, meta.PatchOptions{})
			err = errors.Join(err, failure)
		}
	}
	return err
}

func step(ctx context.Context, api *kubernetes.Clientset, library upgrade.ClusterUpgradeStateManager) error {
	text, err := api.RESTClient().Get().AbsPath("/apis/nvidia.com/v1alpha1/nvidiadrivers").DoRaw(ctx)
	if err != nil {
		return err
	}
	var drivers struct{ Items []driver }
	if err := json.Unmarshal(text, &drivers); err != nil {
		return err
	}
	all, err := library.BuildState(ctx, meta.NamespaceAll, driverLabels)
	if err != nil {
		return err
	}
	for _, it := range drivers.Items {
		pool := ownedBy(it.Metadata.Name, all)
		policy, failure := it.policy()
		if failure == nil && policy.AutoUpgrade {
			apply := func() error { return library.ApplyState(ctx, pool, policy) }
			failure = applyIfComplete(ctx, api, it.Metadata.Name, pool, apply)
		} else if failure == nil {
			failure = pause(ctx, api, pool)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	// The API server records this name as the manager of each cordon, and doctor reads it.
	config.UserAgent = "gpu-operator"
	config.QPS = -1 // Turns off the client's own rate limit.
	upgrade.SetDriverName("gpu")
	library, err := upgrade.NewClusterUpgradeStateManager(logr.Discard(), config, &record.FakeRecorder{}, upgrade.StateOptions{})
	if err != nil {
		log.Fatal(err)
	}
	library = library.WithPodDeletionEnabled(usesGPU).WithValidationEnabled("app=nvidia-operator-validator")
	library = library.WithRestartOnlyPredicate(loadsSameDriver)
	api := kubernetes.NewForConfigOrDie(config)
	for range time.Tick(200 * time.Millisecond) {
		// A step fails while the CRD is missing or a driver pod is being replaced.
		if err := step(context.Background(), api, library); err != nil {
			log.Print(err)
		}
	}
}
