//! A web server on loopback that misbehaves as it is told to.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    /// Without the first slash.
    pub path: String,
    pub query: String,
    pub host: String,
    pub authorization: Option<String>,
    /// The first byte that is asked for, and the one after the last.
    pub range: Option<(usize, usize)>,
}

pub struct Reply {
    status: u16,
    headers: Vec<String>,
    body: Vec<u8>,
    /// The connection is dropped after this many bytes of the reply, its head included.
    sent: usize,
    has_length: bool,
}

impl Reply {
    pub fn status(status: u16) -> Reply {
        Reply { status, headers: Vec::new(), body: Vec::new(), sent: usize::MAX, has_length: true }
    }

    /// All of `body`, whatever range was asked for.
    pub fn whole(body: impl Into<Vec<u8>>) -> Reply {
        Reply { body: body.into(), ..Reply::status(200) }
    }

    /// As [`Reply::whole`], but only the end of the connection ends it.
    pub fn without_length(body: &[u8]) -> Reply {
        Reply { has_length: false, ..Reply::whole(body) }
    }

    pub fn header(mut self, name: &str, value: &str) -> Reply {
        self.headers.push(format!("{name}: {value}\r\n"));
        self
    }

    pub fn dropped_after(self, sent: usize) -> Reply {
        Reply { sent, ..self }
    }
}

impl Request {
    /// The part of `body` that is asked for.
    pub fn part_of(&self, body: &[u8]) -> Reply {
        match self.range.map(|(start, end)| (start, end.min(body.len()))) {
            None => Reply::whole(body),
            Some((start, end)) if start >= end => Reply::status(416),
            Some((start, end)) => Reply { status: 206, ..Reply::whole(&body[start..end]) }
                .header("Content-Range", &format!("bytes {start}-{}/{}", end - 1, body.len())),
        }
    }

    /// The part that is asked for of the fixture at `path`.
    pub fn fixture(&self, path: &str) -> Reply {
        let file = std::fs::read(crate::support::fixture(path));
        file.map_or(Reply::status(404), |body| self.part_of(&body))
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (requests, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let log = requests.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (log, answer) = (log.clone(), answer.clone());
                thread::spawn(move || serve(&client, &log, &*answer));
            }
        });
        Server { url, requests }
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn serve(
    mut client: &TcpStream,
    log: &Mutex<Vec<Request>>,
    answer: &dyn Fn(&Request) -> Reply,
) -> io::Result<()> {
    let mut lines = BufReader::new(client).lines().map_while(Result::ok);
    while let Some(first) = lines.next() {
        let headers: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let request = {
            let mut log = log.lock().unwrap();
            let request = parse(log.len(), &first, &headers);
            log.push(request.clone());
            request
        };
        let Reply { status, headers, body, sent, has_length } = answer(&request);
        let length = has_length.then(|| format!("Content-Length: {}\r\n", body.len()));
        let headers = headers.concat() + &length.unwrap_or_default();
        let head = format!("HTTP/1.1 {status} -\r\n{headers}\r\n");
        let reply = [head.as_bytes(), &body].concat();
        client.write_all(&reply[..sent.min(reply.len())])?;
        if sent < reply.len() || !has_length {
            break;
        }
    }
    Ok(())
}

fn parse(number: usize, first: &str, headers: &[String]) -> Request {
    let header = |start| headers.iter().find_map(|line| line.strip_prefix(start));
    let target = &first.split(' ').nth(1).unwrap()[1..];
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let range = header("range: bytes=").and_then(|range| range.split_once('-'));
    let end = |last: &str| last.parse().map_or(usize::MAX, |last: usize| last + 1);
    Request {
        number,
        path: path.into(),
        query: query.into(),
        host: header("host: ").unwrap().into(),
        authorization: header("authorization: ").map(String::from),
        range: range.map(|(first, last)| (first.parse().unwrap(), end(last))),
    }
}
