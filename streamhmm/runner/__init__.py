"""The commit order, which the daemon and the cluster worker share."""
