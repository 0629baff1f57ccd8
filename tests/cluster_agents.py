"""What the cluster's workers serve."""

import os

from cluster import agents

globals().update(agents(os.environ["CLUSTER_FOLDER"]))
