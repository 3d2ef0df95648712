"""The flow of `seqserve predict --ray`, in the process that Ray calls the driver."""

import argparse

import ray

from seqserve.commands.predict.config import RunConfig
from seqserve.commands.predict.on_ray import cluster, folder
from seqserve.commands.predict.on_ray.job import plan_job
from seqserve.contract.errors import StartError, one_line


def predict_on_ray(args: argparse.Namespace, config: RunConfig) -> int:
    """Run the job, and return the exit code, which is 1 if any row failed. Raises StartError."""
    try:
        job, splits = plan_job(args, config)
        job = folder.claim(job, config, args)
        cluster.connect(args.ray)
        try:
            cluster.run_job(job, splits, config.settings)
        finally:
            ray.shutdown()
        failed_rows = folder.finish(job.output)
    except OSError as error:
        raise StartError(one_line(error)) from None
    return 1 if failed_rows else 0
