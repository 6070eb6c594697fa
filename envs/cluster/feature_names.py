"""What a policy sees of a cluster: a row for each node that fits the job, and one for holding it.

"Squashed at m" means x / (x + m), which maps any size to [0, 1) and m to one half.
"""

NODE_FEATURES = {
    "free_cpu": "Free cores / 128",
    "free_gpu": "Free GPUs / 8",
    "free_memory": "Free share of the node's memory",
    "idle_devices": "Wholly free GPUs / 8",
    "devices": "The node's GPUs / 8",
    "is_empty": "1 if none of the node's GPUs is in use",
    "fragmented": "The node's fragmentation F, in GPUs / 8. F is the free GPU that a typical job "
    "could not use, averaged over the typical jobs. That is all of it if the job needs no GPU or "
    "does not fit, and otherwise what lies on GPUs with less free than the job needs of one",
    "rank": "Place in the tie-breaking order, over the number of nodes",
    "fragmentation_gain": "How far the job would lower F (see `fragmented`), in GPUs",
    "fgd_merit": "FGD's score before rounding: 2 tanh(`fragmentation_gain` / 2)",
    "opens_device": "1 if a job that needs part of a GPU would take an idle one",
    "share_left": "What a job that needs part of a GPU would leave of it; 0 for other jobs",
    "imbalance": "Free share of the node's cores minus that of its GPUs, once the job is placed",
    "cpu_per_gpu": "c / (c + 12 g + 0.001), for the c cores and g GPUs that the job would leave "
    "free",
    "stranded_gpu": "max(g - c / 8, 0) / 8, for the c cores and g GPUs that the job would leave "
    "free",
}
QUEUE_NODE_FEATURES = {
    "jobs": "Running jobs / 8",
    "oldest_age": "Age of the node's oldest job, squashed at 4 hours",
    "mean_age": "Mean age of the jobs, squashed at 2 hours",
    "lead": "How many fewer free GPUs it has than the node with the most, squashed at 1",
    "spoils": "How far a small job would spoil a nearly empty node for large ones: min(free GPUs "
    "/ 8, 1) to the fourth power. It is 0 for a job of 4 GPUs or more, and on the row that holds",
    "spoils_for_waiting": "`spoils` times `large_waiting`",
    "is_hold": "1 for the last row, which holds the job back. Unless they say otherwise, its "
    "other features are those of the node that BestFit would take",
    "hold_backlog": "`is_hold` times `queue_length`",
    "drain": "How soon the node might empty: 1 minus its jobs' summed ages, each plus 10 minutes, "
    "squashed at 2 hours. Old jobs tend to run on",
    "delays_drain": "`drain` times the square of the node's GPUs over the largest node's; 0 if the "
    "job needs all of the node's GPUs, and on the row that holds",
    "delays_waiting": "`delays_drain` times `large_waiting`",
    "delays_soonest": "`delays_waiting` on the node of `soonest_drain`; else 0",
}
ESTIMATE_NODE_FEATURES = {
    "time_to_empty": "Estimated time until the node's last job ends, squashed at 2 hours",
    "outlasts": "Estimated time by which this job would outlast the node's others, squashed at 1 "
    "hour",
}
CONTEXT_FEATURES = {
    "job_cpu": "The job's cores / 32",
    "job_gpu": "The job's GPUs, squashed at 1",
    "job_is_cpu_only": "1 if the job needs no GPU",
    "job_is_sharing": "1 if the job needs part of a GPU",
    "job_is_large": "1 if the job needs 4 GPUs or more",
    "scarcity": "1 / the number of nodes that fit the job",
    "gpu_allocation": "Allocated share of the cluster's GPUs",
    "cpu_allocation": "Allocated share of the cluster's cores",
    "fragmented_share": "10 x the cluster's F (see `fragmented`) over its GPUs",
}
QUEUE_CONTEXT_FEATURES = {
    "job_wait": "How long the job has waited, squashed at 10 minutes",
    "job_holds": "How often the job has been held, over `max_holds`",
    "queue_length": "Other waiting jobs per 64 nodes, squashed at 16",
    "large_waiting": "Other waiting jobs of 4 GPUs or more per 64 nodes, squashed at 2",
    "gpu_waiting": "Waiting GPU demand over the cluster's GPUs, squashed at 0.1",
    "nearly_empty_nodes": "Sum of (free GPUs / 8) to the fourth per 64 nodes, squashed at 2",
    "most_free_gpu": "Free GPUs / 8 of the node with the most",
    "emptiest_jobs": "`jobs` of the node with the most free GPUs",
    "emptiest_age": "`oldest_age` of the node with the most free GPUs",
    "soonest_drain": "The highest `drain` among the largest nodes that have any GPU free",
    "num_nodes": "Nodes, squashed at 64",
    "largest_node": "GPUs / 8 of the largest node",
    "evenness": "The nodes' mean GPUs over the largest node's",
    "multi_gpu_jobs": "Share of the training range's jobs that need over a GPU, squashed at 0.03",
    "whole_node_jobs": "Share of the training range's jobs that need all of the largest node's "
    "GPUs, squashed at 0.02",
}
ESTIMATE_CONTEXT_FEATURES = {"job_estimate": "The job's estimated run time, squashed at 1 hour"}
FILL_CONTEXT_FEATURES = {
    "arrived_demand": "GPUs asked for so far, over the cluster's GPUs",
    "cpu_pressure": "(`cpu_allocation` + 0.04) / (`gpu_allocation` + 0.05), at most 2",
}
