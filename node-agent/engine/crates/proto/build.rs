fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../../proto/engine.proto");
    prost_build::compile_fds(protox::compile(["engine.proto"], ["../../../proto"])?)?;
    Ok(())
}
