"""Everything that the oracle lets pass although a rule, read strictly, forbids it. A long run counts the uses of each.

An allowance needs a reason in physics or in the design, and covers one repair, one machine or one process.
"""

ALLOWANCES = {
    # Nobody can check and act in one instant.
    "worker's checks": "the gate closed after this worker's task began, at most 7 s before its request",
    "watcher's view": "the change was still on its way to the watcher: 0.3 s, or up to 10 s while a watch is held up",
    "delayed verdict": "the machine failed on a view that was still good, and the outage held up the write",
    "queued step": "a freeze or limit set in after this step was queued, and a queued step is good for 10 s",
    "sent by hand": "a task that a person sends has no time limit, and only the watcher judges freezes and limits",
    "overtaken request": "a request of this repair was over 5 s on its way, so its step may have passed to another",
    "withdrawal hindered": "a fault kept nodemend from taking back this order before the owner acted on it",
    "drain hindered": "a fault kept this drain from reaching the API server before its deadline",
    "fence hindered": "a fault other than one failed write kept this fence from coming within 4 s",
    "dead member's repair hindered": "a fault kept nodemend from starting this repair within 3 s",
    # Nobody knows what they did not see.
    "unseen recovery": "no watcher saw enough of this machine's recovery to reset its timer",
    "unseen freeze": "no watcher saw this part of the freeze, or lived to put it on record",
    "unmeasured voter": "no measurement by this watcher showed the voter down while this machine tried to join",
    "call in doubt": "this repair's call got no answer, so it may be why the Node is silent and matches no rule",
    "record deleted": "a person deleted the Remediation that carried this count",
    # Clocks.
    "watcher's clock": "this watcher's clock is ahead of the one that began this timer, and by no less",
    "worker's clock": "the clocks of the processes that worked on this repair differ",
    "whole seconds": "this Machine's creation time is rounded down to a second",
    # The design's own exceptions.
    "dead member first": "the repair of a machine whose member is dead waits for no turn and no replacement",
    "stuck deletion": "a deletion that waits for this nodeless machine counts toward none of its gates",
    "first contact": "the cut came before this watcher had reached the cluster, which is frozen until then anyway",
    "host taken over": "another Node runs on this host by now, so the old one's repair ends and takes its marks back",
    "same request": "this call only asks for the answer to one that the provider has already, under the same key",
    "provider never answered": "a fault kept this provider's answer from us until the rung's timeout had run out",
}

EXCUSES = {
    # Why a bad machine may stay as it is.
    "mode": "no policy that selects it repairs",
    "frozen": "it is in the scope of a freeze",
    "frozen by a stale view": "a Node went before the watcher heard of its Machine's deletion, which tripped a freeze",
    "wrong cluster": "no Machine's Node is left, and this watcher did not see them all go",
    "too many": "maxUnhealthy is exceeded",
    "no owner": "nobody would replace it",
    "owner cannot replace": "its owner's preflight checks fail, or it is still short of a machine that we deleted",
    "cancelled": "a person cancelled its repair",
    "namesake": "another host has its Node's name, and this watcher did not see its own Node go",
    "no action left": "the last rung was tried on it",
    "retries": "its own chain has used up maxRetry",
    "retries in doubt": "its own chain has, if requests that may have been sent count too",
    "retries of an unclear chain": "the chain has of one of the machines that it may be the replacement of",
    "cannot join": "a voter is down, so etcd admits nobody",
    "quorum": "etcd cannot spare it, or cannot be measured",
    "busy": "the control plane is in the middle of another change",
    "no free slot": "repairs that rightly stay open fill maxInFlight",
    # Why a repair may stay open.
    "rung stands still": "its machine is frozen, so its timeout does not run",
    "drain waits": "a pod may not be evicted, and the policy sets no deadline that applies",
    "deletion waits": "the owner's hook sticks, or ours stays on for want of quorum",
    "removal in doubt": "no member can be reached to ask whether the removal happened",
    "request waits": "a gate that holds repairs by hand too is closed",
    "policy deleted unseen": "the policy went before this watcher began, so nothing leads it to the Node's verdict",
    "quorum lost": "the workload API server is down for good, so only the management cluster is checked",
    "slow clock": "a clock step made this history's timers run past the usual patience",
}
