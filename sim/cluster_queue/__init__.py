"""The cluster's nodes and jobs under a scheduler that orders, places and pre-empts whole gangs."""
