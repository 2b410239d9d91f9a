//! From row groups to Parquet's bytes. All is compressed, but for raw values of which a sample does not shrink.

use std::io::sink;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, StructArray};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{Fields, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, RowGroupMetaDataPtr};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};

use crate::columns::place;

const ZSTD_LEVEL: i32 = 1;
/// A sample is this many slices, spread over a row group's raw values. Fewer values than the last are just compressed.
const SLICES: usize = 8;
const SLICE_BYTES: usize = 32 << 10;
const MIN_SAMPLED_BYTES: usize = 1 << 20;
/// A sample must shrink by this share.
const MIN_GAIN: usize = 64;
/// Of values that are not compressed. Parquet copies a page several times, which is cheap while a core's cache holds it.
const PLAIN_PAGE_BYTES: usize = 128 << 10;

pub(super) struct Output {
    /// Its own column writers do not compress.
    file: SerializedFileWriter<Vec<u8>>,
    compressing: ArrowRowGroupWriterFactory,
}

impl Output {
    pub fn new(fields: Fields) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(64 << 10)
            .set_column_statistics_enabled("value".into(), EnabledStatistics::None)
            .set_column_statistics_enabled("_replay".into(), EnabledStatistics::None);
        for unique in ["_offset", "value"] {
            properties = properties.set_column_dictionary_enabled(unique.into(), false);
        }
        let plain = properties.clone().set_data_page_size_limit(PLAIN_PAGE_BYTES).build();
        let zstd = properties.set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?)).build();
        let schema = Arc::new(Schema::new(fields));
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let model = SerializedFileWriter::new(sink(), root.clone(), zstd.into())?;
        let compressing = ArrowRowGroupWriterFactory::new(&model, schema);
        Ok(Self { file: SerializedFileWriter::new(Vec::new(), root, plain.into())?, compressing })
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.file.inner_mut().reserve(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.file.bytes_written()
    }

    /// Returns what the footer will say of the row group, and its bytes.
    pub fn write(&mut self, rows: &StructArray) -> Result<(RowGroupMetaDataPtr, &[u8])> {
        let (start, number) = (self.bytes(), self.file.flushed_row_groups().len());
        let mut writers = self.compressing.create_column_writers(number)?.into_iter();
        let (mut group, no_column) =
            (self.file.next_row_group()?, || ParquetError::General("a leaf is missing".into()));
        for (index, (field, column)) in rows.fields().iter().zip(rows.columns()).enumerate() {
            if let Some(values) = column.as_binary_opt().filter(|it| index == place::VALUE && is_noise(it.value_data()))
            {
                writers.next();
                write_plain(values, group.next_column()?.ok_or_else(no_column)?)?;
                continue;
            }
            for leaf in compute_leaves(field, column)? {
                let mut writer = writers.next().ok_or_else(no_column)?;
                writer.write(&leaf)?;
                writer.close()?.append_to_row_group(&mut group)?;
            }
        }
        let metadata = group.close()?;
        self.file.flush()?;
        Ok((metadata, &self.file.inner()[start..]))
    }

    pub fn finish(mut self, legend: KeyValue) -> Result<Bytes> {
        self.file.append_key_value_metadata(legend);
        Ok(self.file.into_inner()?.into())
    }
}

/// As what has been encrypted or compressed is.
fn is_noise(bytes: &[u8]) -> bool {
    if bytes.len() < MIN_SAMPLED_BYTES {
        return false;
    }
    let slices: Vec<_> = bytes.chunks_exact(bytes.len() / SLICES).map(|part| &part[..SLICE_BYTES]).collect();
    let sample = slices.concat();
    zstd::bulk::compress(&sample, ZSTD_LEVEL).is_ok_and(|packed| packed.len() > sample.len() - sample.len() / MIN_GAIN)
}

fn write_plain(column: &BinaryArray, mut writer: SerializedColumnWriter<'_>) -> Result<()> {
    let (all, mut page_bytes) = (Bytes::from_owner(ScalarBuffer::<u8>::from(column.values().clone())), 0);
    let (mut values, mut levels) = (Vec::new(), Vec::new());
    for (row, value) in column.iter().enumerate() {
        levels.push(i16::from(value.is_some()));
        values.extend(value.map(|value| ByteArray::from(all.slice_ref(value))));
        page_bytes += value.map_or(0, <[u8]>::len);
        if page_bytes >= PLAIN_PAGE_BYTES || row + 1 == column.len() {
            writer.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None)?;
            values.clear();
            levels.clear();
            page_bytes = 0;
        }
    }
    writer.close()
}
