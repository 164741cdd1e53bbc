//! The text of a symbolic link, also where it is an absolute path, which WASI withholds. A guest
//! still cannot follow such a link, but it can open the target through a grant that covers it.

use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, HostDescriptor as _};
use wasmtime_wasi::runtime::spawn_blocking;

use super::view::{Answer, Files, Handle, again, answer};

pub async fn readlink_at(mut files: Files<'_>, (folder, path): (Handle, String)) -> Answer<String> {
    let told = answer(files.wasi.readlink_at(again(&folder), path.clone()).await)?;
    if !matches!(told, (Err(ErrorCode::NotPermitted),)) {
        return Ok(told);
    }
    let folder = files.get(&folder)?;
    // Like WASI, this refuses a path that leaves the folder on its way to the link.
    let target = spawn_blocking(move || {
        cap_std::fs::Dir::from_std_file(folder.try_clone()?).read_link_contents(path)
    });
    match target.await.map(|it| it.into_os_string().into_string()) {
        Ok(Ok(target)) => Ok((Ok(target),)),
        _ => Ok(told),
    }
}
