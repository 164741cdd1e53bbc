use wasmtime_wasi::TrappableError;

/// What a function of WASI's gives a guest: a value or an error code. The outer error is a trap.
pub type Answer<T, Code> = wasmtime::Result<(Result<T, Code>,)>;

/// What is no error code is a trap.
pub fn answer<T, Code>(result: Result<T, TrappableError<Code>>) -> Answer<T, Code>
where
    Code: std::error::Error + Send + Sync + 'static,
{
    Ok((match result {
        Ok(value) => Ok(value),
        Err(error) => Err(error.downcast()?),
    },))
}
