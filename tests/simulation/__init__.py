"""Random histories of real agents, against a world that knows what was really done to it.

machine.py       the rules: what users, approvers and operators do
invariants.py    what must hold of calls
dialogue.py      what must hold of messages, outside answers and hand-offs
world.py         the tools, and the record of their calls
deployment.py    the agents: models, strategies and settings
interceptors.py  the users' code around each call
disk.py          a store that can die
"""
