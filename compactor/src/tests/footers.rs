//! Many rows and many columns, which together make a footer that no reader takes.

use geminga_lake::table::{Part, TableId};
use geminga_lake::{Decoders, FileReader, FileWriter, TableSchema, Type};
use geminga_schema::{Kind, Schema};
use geminga_stream::batch::{self, Builder, Record};

use super::world::{World, typed, until};
use crate::worker::convert::{Fetched, write};

#[test]
fn a_span_that_overflows_the_footer_gets_a_file_of_its_own_without_typed_columns() {
    let names: Vec<_> = (0..20).map(|number| format!("c{number}")).collect();
    let wide = TableSchema::with_own(&names.iter().map(|it| (it.as_str(), Type::Long)).collect::<Vec<_>>());
    let span = |offset: u64, bytes: usize, count: u64| {
        let (mut builder, value) = (Builder::default(), vec![0; bytes]);
        (0..count).for_each(|at| builder.push(&Record { offset: at, value: Some(&value), ..Record::default() }));
        ((0, offset + count), batch::split(builder.into_bytes(), offset).unwrap())
    };
    let fetched = Fetched::from([span(0, 1, 1), span(1, 1, 1), span(2, 4 << 20, 2), span(4, 1, 1)]);
    // There is room for one row group of the wide table.
    let begin = |columns: &TableSchema, decoders| Ok(FileWriter::new(columns, decoders, 0)?.with_max_footer(9000));
    let file_from = |start| {
        let given = [Part { partition: 0, start, end: 5, bytes: 0 }];
        let (written, columns, parts) =
            write(begin, (wide.clone(), Decoders::default()), &fetched, &given, usize::MAX).unwrap();
        (written.summary.rows, columns == wide, parts.iter().map(|it| (it.start, it.end)).collect::<Vec<_>>())
    };
    assert_eq!([0, 2, 4].map(file_from), [(2, true, vec![(0, 2)]), (2, false, vec![(2, 4)]), (1, true, vec![(4, 5)])]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_written_again_gains_no_column() {
    let world = World::start().await;
    let (_compactor, topic) = (world.compactor().await, world.topic("t", 1).await);
    let id = TableId::stream(topic.id);
    world.give_schema(&topic).await;
    // The second is owed a dead letter, for which the file is written again once the topic is a table.
    let rows = world.send(&topic, 0, vec![typed(1), b"junk".to_vec()]).await;
    until("there is a file", async || !world.listed_files(&topic).await.is_empty()).await;
    let (before, (narrow, version)) = (world.listed_files(&topic).await, id.schema(&world.fake.meta).await.unwrap());
    let (mut wide, text) = (narrow.clone(), r#"{"type":"record","name":"R","fields":[{"name":"m","type":"long"}]}"#);
    let schema = Schema { kind: Kind::AVRO, data: text.into(), properties: Default::default() };
    Decoders::default().add_version(0, &schema, &mut wide);
    assert_ne!(wide, narrow);
    world.commit(id.set_schema(&wide, version)).await;
    world.enable(&topic).await;
    until("it is written again", async || world.listed_files(&topic).await != before).await;
    world.until_tables_hold(&topic, &rows).await;
    let object = id.object(world.fake.cluster.id, world.listed_files(&topic).await.first().unwrap());
    let size = world.objects.get(&object).await.unwrap().len() as u64;
    assert_eq!(FileReader::open(&world.objects, &object, size).await.unwrap().table(), &narrow);
}
