"""Translation wraps the pipeline: who meets its code, and how a model's profile is made."""

import sys

import pytest

from seqserve import Settings
from seqserve.front.service import Service
from seqserve.request.errors import NotReadyError
from seqserve.workers.jobs import AbandonedError
from support.pools import in_a_loop

WITH_PLACEHOLDER = {"instances": ["hello {name} there"], "parameters": {"protect": True}}


async def translation_files_run_by(service, body):
    files = set()
    sys.setprofile(lambda frame, event, argument: files.add(frame.f_code.co_filename))
    try:
        await service.predict(body)
    finally:
        sys.setprofile(None)
    assert any(file.endswith("/front/pipeline.py") for file in files)
    return {file.rpartition("/translation/")[2] for file in files if "/translation/" in file}


@in_a_loop
async def test_a_parsers_request_runs_no_translation_code(t5):
    async with Service(Settings(model=t5, threads=1)) as service:
        instances = ["play some jazz", {"context": "hello", "question": "who"}]
        body = {"instances": instances, "parameters": {"num_beams": 2, "max_new_tokens": 4}}
        assert await translation_files_run_by(service, body) == set()
        body["parameters"]["split"] = "sentences"
        assert "translate.py" in await translation_files_run_by(service, body)


@in_a_loop
async def test_a_profile_is_probed_once_and_a_failed_probe_is_not_kept(t5, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    async def abandoned(job):
        raise AbandonedError

    async with Service(Settings(model=t5, threads=1, max_new_tokens=4)) as service:
        with monkeypatch.context() as broken:
            broken.setattr(service.model.stages.generator.jobs, "submit", abandoned)
            with pytest.raises(NotReadyError):
                await service.predict(WITH_PLACEHOLDER)
        assert not list(tmp_path.glob("seqserve/profile-*/*"))
        (prediction,) = (await service.predict(WITH_PLACEHOLDER))["predictions"]
        assert "{name}" in prediction["answer"]
        profile = await service.model.translator.profile()
        assert profile.heads

    async with Service(Settings(model=t5, threads=1)) as service:
        monkeypatch.setattr(service.model.stages.generator.jobs, "submit", abandoned)
        assert await service.model.translator.profile() == profile
