security-group-unclear:
  bad:
    story: >-
      A new pool is added to a pulumi-eks cluster that has both its default node group and a
      ManagedNodeGroup, which are in different security groups.
  good:
    story: The pool names the group of the nodes that run CoreDNS in `node_security_group_id`.

security-group-unfit:
  bad:
    story: >-
      A deployed pool has only EKS's primary group, in a cluster whose other nodes have the group
      that terraform-aws-eks made for them.
  good:
    story: The pool names that group in `node_security_group_id`, which rolls its nodes.

subnet-unfit:
  bad:
    story: A pool's `subnet_ids` are the control plane's subnets, which have no route out.
  good:
    story: They are the private subnets of the cluster's other nodes, behind a NAT gateway.

node-group-failed:
  bad:
    story: A roll fails because a pod does not drain, and `pulumi up` runs again.
  good:
    story: The pod's disruption budget is eased, and `pulumi refresh` runs before `pulumi up`.

role-only-in-aws-auth:
  bad:
    story: A pool with a role of its own is added to a cluster that has pulumi-eks's defaults.
  good:
    story: That cluster's `authenticationMode` is `API_AND_CONFIG_MAP`.

auto-mode-lacks-addons:
  bad:
    story: A pool is added to a cluster that was created in Auto Mode, with no add-ons.
  good:
    story: The cluster gets the add-ons `vpc-cni`, `kube-proxy` and `coredns` first.

endpoint-restricted:
  bad:
    story: A pool is added from a laptop outside the VPC, to a cluster with no public endpoint.
  good:
    story: The same update runs on a CI runner inside that VPC.

efa-leaves-no-pod-interface:
  bad:
    story: A pool of p5.48xlarge has `efa=True`, and the cluster's VPC CNI uses custom networking.
  good:
    story: The pool has `efa_on_primary=True` as well.
