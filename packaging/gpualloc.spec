# Packages the tree that scripts/package has staged; nothing is compiled here.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global saved_binary /usr/bin/.gpualloc.kept

Name: gpualloc
Version: %{release_version}
Release: 1
Summary: GPU allocator for Grid Engine and shared machines
License: MIT AND BSD-3-Clause
Provides: group(gpualloc)
Requires(pre): coreutils /usr/sbin/groupadd
Requires(post): coreutils
Requires(preun): coreutils grep
Requires(postun): coreutils

%description
Decides which of a node's GPUs each job gets, and frees them when the job
ends or dies. It works as Grid Engine's prolog, epilog and shepherd wrapper,
or from a shell on a machine with no scheduler. There is no daemon.

%install
cp -a "%{staged_root}/." "%{buildroot}"

%pre
set -e
%include %{host_functions}
prepare_host
# rpm clears a file's setgid bit before replacing it, which would break concurrent calls. If the path is a
# symbolic link, rpm leaves the target's mode unchanged.
if [ -f /usr/bin/gpualloc ] && [ ! -L /usr/bin/gpualloc ]; then
    ln -f /usr/bin/gpualloc %{saved_binary}
    ln -sf %{saved_binary} %{saved_binary}.link
    mv -fT %{saved_binary}.link /usr/bin/gpualloc
fi

%post
%include %{host_functions}
rm -f %{saved_binary}
restart_load_sensor

%preun
%include %{host_functions}
# rpm has no way to keep a file on removal, so this saves a copy that the postun script restores.
if [ "$1" = 0 ] && is_needed_by_grid_engine; then cp -p /usr/bin/gpualloc %{saved_binary}; fi

%postun
%include %{host_functions}
if [ "$1" = 0 ] && [ -e %{saved_binary} ]; then
    mv -f %{saved_binary} /usr/bin/gpualloc
    link_programs /usr/bin
    warn_binaries_kept /usr/bin "cd /usr/bin && rm $programs"
fi

%files
%defattr(-,root,root,755)
%attr(2755,root,gpualloc) /usr/bin/gpualloc
/usr/bin/gpufree
/usr/bin/gpualloc-*
/usr/lib/tmpfiles.d/gpualloc.conf
/usr/share/bash-completion/completions/*
/usr/share/gpualloc
%doc /usr/share/doc/gpualloc
%doc /usr/share/man/man?/*
%config(noreplace) /etc/profile.d/*
