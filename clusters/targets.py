"""The targets, by the name that policies use."""

from clusters.capi import ClusterApi
from clusters.gardener import Gardener
from clusters.plain import PlainNodes
from clusters.target import Target
from machines.policy import TargetName

TARGETS: dict[TargetName, Target] = {"ClusterAPI": ClusterApi(), "Gardener": Gardener(), "Node": PlainNodes()}
