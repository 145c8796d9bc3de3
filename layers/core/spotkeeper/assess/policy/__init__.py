"""From a snapshot to an assessment, with no I/O. The steps, each a module:

1. `profiles` sorts the pods into workloads, and groups those that share a budget, a Service or a rule.
2. `scenarios` lists what could be lost at once: a node, or a type and zone.
3. `allotment` assigns the room on other nodes to a scenario's pods, within what `affinities` allow.
   `preemption` names the pods that a successor with no room would displace.
4. `cases` cuts one group of workloads out of a scenario, so that it can be simulated alone.
5. `simulation` runs the drain's own planner on a case, against the model of a cluster in `world` and `cache`.
   `reuse` spares the simulations whose result is known from another's.
6. `forecasts` picks each workload's worst result. `hazards` and `rights` say where a safe one proves nothing.
7. `explanations` words the cause, and simulates `changes` to find the cheapest fix.
"""
