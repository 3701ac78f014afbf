"""A double of `gh release`, as strict as the command's source and GitHub's documentation.

Each release is a directory below $RELEASES, with its assets and a `.state` file. Tags sort by age.
$IMMUTABLE enables immutable releases.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

OPTIONS = {
    "list": ["--limit", "--json", "--jq"],
    "view": ["--json", "--jq"],
    "download": ["--dir", "--pattern"],
    "create": ["--notes", "--draft"],
    "upload": [],
}
FLAGS = {
    "list": ["--exclude-drafts", "--exclude-pre-releases"],
    "create": ["--verify-tag"],
    "upload": ["--clobber"],
}


def parse_arguments(command, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for option in OPTIONS[command]:
        parser.add_argument(option)
    for flag in FLAGS.get(command, []):
        parser.add_argument(flag, action="store_true")
    if command != "list":
        parser.add_argument("tag")
        parser.add_argument("files", nargs="*")
    return parser.parse_args(arguments)


def is_draft(release):
    return (release / ".state").read_text() == "draft"


def upload_assets(release, files, clobber):
    if os.environ.get("IMMUTABLE") and not is_draft(release):
        sys.exit("HTTP 422: Cannot upload assets to an immutable release.")
    for file in files:
        if (release / Path(file).name).exists() and not clobber:
            sys.exit("asset under the same name already exists")
        shutil.copy(file, release)


def main():
    group, command, *arguments = sys.argv[1:]
    assert group == "release"
    options, root = parse_arguments(command, arguments), Path(os.environ["RELEASES"])
    if command == "list":
        assert (options.json, options.jq) == ("tagName", ".[].tagName")
        releases = sorted(root.glob("*"), reverse=True)
        tags = [release.name for release in releases if not (options.exclude_drafts and is_draft(release))]
        print(*tags[: int(options.limit or 30)], sep="\n")
        return
    release = root / options.tag
    if command == "create":
        if release.exists():
            sys.exit("HTTP 422: Release.tag_name already exists")
        release.mkdir(parents=True)
        (release / ".state").write_text("draft")
        upload_assets(release, options.files, clobber=False)
        (release / ".state").write_text("draft" if options.draft == "true" else "published")
    elif not release.exists():
        sys.exit("release not found")
    elif command == "upload":
        upload_assets(release, options.files, options.clobber)
    elif command == "view":
        assert (options.json, options.jq) in ((None, None), ("assets", ".assets[].name"))
        print(*(path.name for path in release.glob("[!.]*")), sep="\n")
    else:
        assets = list(release.glob(options.pattern)) or sys.exit("no assets match the file pattern")
        Path(options.dir).mkdir(exist_ok=True)
        for asset in assets:
            if Path(options.dir, asset.name).exists():
                sys.exit(f"{asset.name} already exists (use `--clobber` to overwrite file)")
            shutil.copy(asset, options.dir)


if __name__ == "__main__":
    main()
