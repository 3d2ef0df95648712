"""What large inputs cost the front: its memory for uploads, and its CPU time for tags."""

import argparse
import io
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from seqserve.commands.drill.target import private_server

MIB = 1 << 20
WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def word_file(mib, is_repetitive):
    numbers = [0 if is_repetitive else number for number in range(mib * MIB // 64)]
    body = "".join(
        f"<w:p><w:r><w:t>The house number {n} is small.</w:t></w:r></w:p>" for n in numbers
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        xml = f'<w:document xmlns:w="{WORD}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", xml)
    return file.getvalue()


def upload_growth(target, name, data, seconds):
    """Return the most that the front grows by, in MiB, with eight uploads of this file."""
    front = psutil.Process(target.pid)

    def upload(caller):
        form = {"source_lang": "en", "target_lang": "de"}
        url, headers = f"{target.url}/v2/document", {"X-Caller": f"{name} {caller}"}
        reply = httpx.post(
            url, data=form, files={"file": (name, data)}, headers=headers, timeout=60
        )
        reply.raise_for_status()

    before = most = front.memory_info().rss
    with ThreadPoolExecutor(8) as pool:
        uploads = [pool.submit(upload, caller) for caller in range(8)]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            most = max(most, front.memory_info().rss)
            time.sleep(0.005)
        for future in uploads:
            future.result()
    return (most - before) / MIB


def front_seconds(target, *texts):
    front = psutil.Process(target.pid)
    before = sum(front.cpu_times()[:2])
    status = target.predict(*texts, target_language="de", text_format="html").status_code
    return sum(front.cpu_times()[:2]) - before, status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--seconds", type=float, default=30, help="to watch each kind of upload")
    args = parser.parse_args()
    with private_server({"model": args.model}) as target:
        front_seconds(target, "A <b>first</b> request.")
        shapes = {
            "empty pairs": lambda count: f"The house {'<b></b>' * (count // 2)}is small.",
            "pairs around words": lambda count: "<b>a</b> " * (count // 2) + "house.",
            "images": lambda count: f"The house{'<img>' * count} is small.",
        }
        for name, sentence in shapes.items():
            few, many = (
                min(front_seconds(target, sentence(count))[0] for _ in range(3))
                for count in (800, 8000)
            )
            print(f"{name}: {few:.2f} s for 800 tags, and {many:.2f} s for 8,000", flush=True)
        seconds, status = front_seconds(target, *["<p>The house is small.</p>" * 1000] * 256)
        print(f"256 pages of 1,000 paragraphs: {status} after {seconds:.2f} s", flush=True)
    uploads = {
        "inflates-to-32-MiB.docx": word_file(32, is_repetitive=False),
        "7-MiB.txt": "".join(f"House number {n} is small.\n\n" for n in range(240_000)).encode(),
    }
    for name, data in uploads.items():
        with private_server({"model": args.model}) as target:
            growth = upload_growth(target, name, data, args.seconds)
        print(
            f"8 of {name}: {8 * len(data) / MIB:.0f} MiB sent, {growth:.0f} MiB grown", flush=True
        )


if __name__ == "__main__":
    main()
