/// Generates only the server. The messages are in `orlop-proto`, which the logic uses without gRPC.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../../proto/engine.proto");
    tonic_prost_build::configure()
        .build_client(false)
        .extern_path(".orlop.engine.v1", "::orlop_proto")
        .compile_fds(protox::compile(["engine.proto"], ["../../../proto"])?)?;
    Ok(())
}
