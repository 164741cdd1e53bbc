//! Cargo builds no program for a dependency but its build script, so this one is both. Run by
//! cargo, without arguments, it leaves a copy of itself. That copy acts as `protoc`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().len() > 1 {
        return compile(env::args().skip(1));
    }
    let copy = Path::new(&env::var("OUT_DIR")?).join("protoc");
    fs::copy(env::current_exe()?, &copy)?;
    println!("cargo::rustc-env=STAND_IN_PROTOC={}", copy.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

fn compile(mut arguments: impl Iterator<Item = String>) -> Result<(), Box<dyn Error>> {
    let (mut includes, mut files, mut output) = (Vec::new(), Vec::new(), None);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "-I" => includes.extend(arguments.next()),
            "-o" => output = arguments.next(),
            "--include_imports" | "--include_source_info" => {}
            flag if flag.starts_with('-') => return Err(format!("unknown flag {flag}").into()),
            _ => files.push(argument),
        }
    }
    let descriptors = protox::Compiler::new(includes)?
        .include_imports(true)
        .include_source_info(true)
        .open_files(files)?
        .encode_file_descriptor_set();
    Ok(fs::write(output.ok_or("-o is missing")?, descriptors)?)
}
