//! The text of a symbolic link, also where it is an absolute path, which WASI withholds. A guest
//! still cannot follow such a link, but it can open the target through a grant that covers it.

use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView as _};
use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, HostDescriptor as _};
use wasmtime_wasi::runtime::spawn_blocking;

use super::{Answer, again, answer};
use crate::instance::State;

pub(crate) async fn readlink_at(
    state: &mut State,
    (folder, path): (Resource<Descriptor>, String),
) -> Answer<String> {
    let mut files = state.filesystem();
    let told = answer(files.readlink_at(again(&folder), path.clone()).await)?;
    let ((Err(ErrorCode::NotPermitted),), Descriptor::Dir(open)) =
        (&told, state.table.get(&folder)?)
    else {
        return Ok(told);
    };
    let folder = open.dir.clone();
    // Like WASI, this refuses a path that leaves the folder on its way to the link.
    let target = spawn_blocking(move || {
        cap_std::fs::Dir::from_std_file(folder.try_clone()?).read_link_contents(path)
    });
    Ok(
        match target.await.map(|it| it.into_os_string().into_string()) {
            Ok(Ok(target)) => (Ok(target),),
            _ => told,
        },
    )
}
