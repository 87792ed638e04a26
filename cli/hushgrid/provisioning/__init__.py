"""Setting up a deployment and changing it: the aggregator's side writes every party's folder."""
