# Call this from your own repository: docs/docker-and-ci.md shows how.
name: Build .rknn files

on:
  workflow_call:
    inputs:
      config:
        description: Path of the config in the calling repository
        type: string
        required: true
      targets:
        description: Chips, separated by spaces or commas. By default, those of the config.
        type: string
        default: ""
      yolo2rknn-repository:
        description: OWNER/NAME of the repository that holds this workflow, from which the image is built
        type: string
        required: true
      yolo2rknn-ref:
        description: Its tag or commit, the same as in `uses`
        type: string
        required: true
      artifact:
        description: Name of the uploaded artifact. Each call in one run needs its own.
        type: string
        default: rknn
      last-release:
        description: A folder of the calling repository to unpack the last release's builds into, for verify.baseline
        type: string
        default: ""
      draft-release:
        description: Create the release as a draft. With immutable releases, several calls in one run need this.
        type: boolean
        default: false
    secrets:
      netrc:
        description: Credentials for a private model address, as the content of a .netrc file
        required: false

# Inputs reach scripts only through these variables, so they stay text.
env:
  CONFIG: ${{ inputs.config }}
  TARGETS: ${{ inputs.targets }}

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          path: project
          lfs: true
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ inputs.yolo2rknn-repository }}
          ref: ${{ inputs.yolo2rknn-ref }}
          path: yolo2rknn
          persist-credentials: false

      # The runner promises 14 GB, and the image takes room both in the builder and in Docker.
      - name: Make room for the image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL

      - name: Fetch the last release
        id: baseline
        if: inputs.last-release != ''
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          THIS: ${{ github.ref_name }}
          FOLDER: project/${{ inputs.last-release }}
        run: |
          tags=$(gh release list --limit 1000 --exclude-drafts --exclude-pre-releases --json tagName --jq '.[].tagName')
          while read -r -u 3 tag; do
            if [ -z "$tag" ] || [ "$tag" = "$THIS" ]; then continue; fi
            # `gh release download` fails if no asset matches.
            assets=$(gh release view --json assets --jq '.assets[].name' -- "$tag")
            if ! grep -q '\.tar\.gz$' <<< "$assets"; then continue; fi
            rm -rf last-release
            gh release download --dir last-release --pattern '*.tar.gz' -- "$tag"
            has_build=false
            for archive in last-release/*.tar.gz; do
              members=$(tar --list --file "$archive")
              if ! grep -qE '^(\./)?[^/]+/[^/]+\.rknn$' <<< "$members"; then continue; fi
              mkdir -p "$FOLDER"
              tar --extract --file "$archive" --directory "$FOLDER"
              has_build=true
            done
            if "$has_build"; then exit; fi
          done 3<<< "$tags"
          echo "No earlier release has a build."

      - name: Choose the image and the cache
        id: plan
        run: |
          stage=main
          if grep -qiwE 'rv1126|rv1109' <<< "${TARGETS:-$(cat "project/$CONFIG")}"; then stage=rv1126; fi
          job=$(sha256sum <<< "$CONFIG $TARGETS" | cut -c-16)
          tool=$(git -C yolo2rknn rev-parse 'HEAD^{tree}')
          content=$(git -C project rev-parse 'HEAD^{tree}')
          {
            echo "stage=$stage"
            echo "prefix=yolo2rknn-$job-$tool-"
            echo "content=$content"
          } >> "$GITHUB_OUTPUT"

      - uses: docker/setup-buildx-action@v4
      - uses: docker/build-push-action@v7
        with:
          context: yolo2rknn
          target: ${{ steps.plan.outputs.stage }}
          tags: yolo2rknn:ci
          load: true
          cache-from: type=gha,scope=yolo2rknn-${{ steps.plan.outputs.stage }}
          cache-to: type=gha,scope=yolo2rknn-${{ steps.plan.outputs.stage }},mode=max,ignore-error=true

      # An older cache is safe to start from: each stage compares the hashes of its inputs.
      - uses: actions/cache/restore@v5
        id: restore
        with:
          path: cache
          key: ${{ steps.plan.outputs.prefix }}${{ steps.plan.outputs.content }}
          restore-keys: ${{ steps.plan.outputs.prefix }}

      - name: Build and verify
        id: build
        env:
          NETRC_CONTENT: ${{ secrets.netrc }}
        run: |
          mkdir -p cache
          trap 'rm -f netrc' EXIT
          (umask 077 && printf '%s\n' "$NETRC_CONTENT" > netrc)
          status=0
          docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:$PWD" --workdir "$PWD/project" \
            --env YOLO2RKNN_CACHE="$PWD/cache" --env NETRC="$PWD/netrc" --entrypoint yolo2rknn-ci yolo2rknn:ci \
            --out "$PWD/cache/out" --results "$PWD/results" -- "$CONFIG" "$TARGETS" || status=$?
          # A killed job has not removed its private data from cache/out.
          if [ "$status" -gt 3 ]; then rm -rf cache/out; fi
          exit "$status"

      # Also after a failed gate, so that a run with a new limit or threshold does not quantize again.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' && steps.restore.outputs.cache-hit != 'true' }}
        with:
          path: cache
          key: ${{ steps.restore.outputs.cache-primary-key }}

      - name: Write the job summary
        id: summary
        if: ${{ !cancelled() && hashFiles('results/summary.md') != '' }}
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the targets that passed
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: ${{ inputs.artifact }}
          path: results/ship
          if-no-files-found: ignore

      - name: Upload the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: ${{ inputs.artifact }}-reports
          path: results/reports
          if-no-files-found: ignore

  # Only when every target passed. It has the caller's permissions, and needs `contents: write`.
  release:
    needs: build
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: ${{ inputs.artifact }}
          path: ship
      - name: Attach to the release
        id: attach
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
          DRAFT: ${{ inputs.draft-release }}
        run: |
          cd ship
          for folder in ./*/; do
            (cd "$folder" && sha256sum --check SHA256SUMS)
            tar --create --gzip --file "${folder%/}.tar.gz" "$folder"
          done
          # Given assets, `create` uploads them to a draft and then publishes, as immutable releases require.
          # If it fails, another call in the same run may just have created the release.
          if ! gh release view -- "$TAG" > /dev/null 2>&1 &&
            gh release create --verify-tag --notes '' --draft="$DRAFT" -- "$TAG" ./*.tar.gz; then
            exit
          fi
          if ! gh release upload --clobber -- "$TAG" ./*.tar.gz; then
            echo "Cannot attach the builds. A published immutable release accepts no assets:" \
              "push the tag without publishing a release, or set draft-release: true." >&2
            exit 1
          fi
