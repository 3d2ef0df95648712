"""Runs a stage's jobs in supervised processes, so that a crash costs callers only a delay.

This package knows jobs and processes, and nothing about models. A stage, such as the generator, is
loaded once, in a process called the *template*. Each *worker* is a fork of the template, so it
starts at once and shares the weights. On a GPU, where a fork still has to set up its card, a second
worker waits beside the first as its *standby*.

The front keeps every job until its result arrives. When a worker dies or hangs, another takes its
place and the jobs that it held are sent again, which is a *replay*. If an input keeps causing
failures, *blame* finds it by running the suspects one at a time. That input is then put in
*quarantine*: it is refused at once for an hour, and the others are answered.

Start with `pool`. The modules are:

    supervisor      owns the pools, and watches their workers for hangs and for memory
    pool            keeps one stage's workers alive, with the delays that `restart` gives
    launcher        loads the template and forks workers. Each is a `process`, known as a `worker`.
    jobs            follows each job from its `submission` to its result, and holds the `quarantine`
    dispatch        chooses the worker for each job, by `turns` and by the rules of `blame`
    helpers         pools for work whose cost a caller decides, such as parsing its file
    observer        is told of a pool's events, for metrics
    cgroup, linux   read the container's limits, and control processes
    shortage        names the limit that the process has met, and keeps a reserve below it
    child/          runs inside the template and the workers
"""
