#!/usr/bin/env bash
# Builds a stand-in for python:3.14-slim without a container registry: Debian, and a copy of a relocatable Python.
# Usage, as root: build_base_image.sh PYTHON_PREFIX ROOTFS_DIRECTORY IMAGE_NAME
set -euo pipefail
python_prefix=$1 rootfs=$2 image=$3

if [[ ! -e $rootfs/etc/debian_version ]]; then
    debootstrap --variant=minbase --include=ca-certificates,netbase,tzdata bookworm "$rootfs"
fi
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
buildah copy --quiet "$container" "$rootfs" /
buildah copy --quiet "$container" "$python_prefix" /usr/local
# pip must reach the same index as it does on this host.
for file in /etc/pip.conf /etc/ssl/certs/ca-certificates.crt; do
    if [[ -e $file ]]; then buildah copy --quiet "$container" "$file" "$file"; fi
done
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah run "$container" sh -ec '
    cd /usr/local
    rm -rf lib/python3*/site-packages/* lib/python3*/EXTERNALLY-MANAGED bin/pip*
    ln -sf python3.14 bin/python
    python -m ensurepip --default-pip'
buildah commit --quiet "$container" "$image"
