"""The flow of `seqserve predict --ray`, in the process that Ray calls the driver."""

import argparse

import ray

from seqserve.commands.predict.config import RunConfig, exit_code
from seqserve.commands.predict.on_ray import cluster, folder
from seqserve.commands.predict.on_ray.job import plan_job
from seqserve.contract.errors import StartError, one_line


def predict_on_ray(args: argparse.Namespace, config: RunConfig) -> int:
    """Run the job, and return the exit code. Raises StartError."""
    try:
        job, splits = plan_job(args, config)
        job = folder.claim(job, config, args)
        cluster.connect(args.ray)
        try:
            cluster.run_job(job, splits, config.settings)
        finally:
            ray.shutdown()
        rows, failed = folder.finish(job.output)
    except OSError as error:
        raise StartError(one_line(error)) from None
    return exit_code(args, rows, failed)
