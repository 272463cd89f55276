"""Starting and stopping: ports, logs, one serving process, and several."""
