//! Sends the scan of a dimension or journal from the scheduler to an executor. Other operators are
//! left to Ballista's codec.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::Serializeable;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::query::{Request, ScanExec, StoredTable};

/// No message of Ballista's begins so, since Protocol Buffers have no field 0.
const SCAN_TAG: &[u8] = b"\0scan";

#[derive(Serialize, Deserialize)]
struct EncodedScan {
    table: Arc<StoredTable>,
    columns: Vec<usize>,
    conditions: Vec<Vec<u8>>,
}

#[derive(Debug, Default)]
pub struct ScanCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for ScanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<ScanExec>() else {
            return self.0.try_encode(node, out, converter);
        };
        let request = scan.request();
        let conditions =
            request.conditions.iter().map(|condition| Ok(condition.logical.to_bytes()?.to_vec()));
        let encoded = EncodedScan {
            table: request.table.clone(),
            columns: request.columns.clone(),
            conditions: conditions.collect::<Result<_>>()?,
        };
        out.extend(SCAN_TAG);
        Ok(serde_json::to_writer(out, &encoded).map_err(Error::from)?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(json) = bytes.strip_prefix(SCAN_TAG) else {
            return self.0.try_decode(bytes, inputs, context, converter);
        };
        let scan: EncodedScan = serde_json::from_slice(json).map_err(Error::from)?;
        let conditions = scan.conditions.iter().map(|bytes| Expr::from_bytes_with_ctx(bytes, context));
        let request = Request::new(scan.table, scan.columns, conditions.collect::<Result<_>>()?)?;
        Ok(Arc::new(ScanExec::with_parts(request, inputs[0].clone())))
    }
}
