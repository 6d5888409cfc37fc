"""What a call does to the driver. Recordings hold these values."""

NOTHING = "nothing"
QUERY = "query"  # asks the management library, and leaves the driver asleep
FORK_FLAG = "fork-flag"  # leaves it asleep, but torch will refuse the device in a forked child
INITIALISE = "initialise"
CONTEXT = "context"  # initialises, and takes memory on a device
USE = "use"  # a driver call that fails unless the driver has started
