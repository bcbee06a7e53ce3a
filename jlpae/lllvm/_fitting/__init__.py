"""The host side of the LL-LVM: from rows to a graph, a start, a fit and predictions."""
