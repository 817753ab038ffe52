//! Headless Chromium, driven through its DevTools protocol. `CHROMIUM` names it, if it is not `chromium` on the path.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait::PATIENCE;
use crate::{eventually, text};

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// What every script may use. `line` is an element's text with single spaces.
const HELPERS: &str = "const all = (selector) => [...document.querySelectorAll(selector)];
    const line = (element) => element.innerText.replace(/\\s+/g, ' ').trim();
    const lines = (selector) => all(selector).map(line);";

/// One tab. The browser ends when its pipe closes, so it does not outlive a test that is killed.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<String>,
    serial: u64,
    /// The method and URL of each request that a page has made.
    pub requests: Vec<(String, String)>,
    _profile: TempDir,
}

impl Browser {
    /// With a light window of 1400 by 900.
    pub fn start() -> Self {
        let profile = tempfile::tempdir().expect("creating a folder");
        let mut command = Command::new("sh");
        // Chromium reads from descriptor 3, and writes to 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#]);
        command.arg(env::var_os("CHROMIUM").unwrap_or("chromium".into())).args(FLAGS);
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("starting sh");
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().expect("a pipe")), mpsc::channel());
        thread::spawn(move || {
            let mut all = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            all.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self { child, messages, session: None, serial: 0, requests: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", &json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", &json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = Some(text(&attached["sessionId"]).into());
        browser.call("Runtime.enable", &json!({}));
        browser.call("Network.enable", &json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", &json!({"enabled": true}));
        browser.set_screen(1400, "light");
        browser
    }

    /// Fails if the page has thrown an exception since the last call.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: &Value) -> Value {
        self.serial += 1;
        let mut request = json!({"id": self.serial, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = json!(session));
        let input = self.child.stdin.as_mut().expect("a pipe");
        input.write_all(format!("{request}\0").as_bytes()).expect("writing to Chromium");
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect("an answer from Chromium");
            assert!(
                message["method"] != "Runtime.exceptionThrown" && message["error"].is_null(),
                "{method}: {message}"
            );
            if message["method"] == "Network.requestWillBeSent" {
                let request = &message["params"]["request"];
                self.requests.push((text(&request["method"]).into(), text(&request["url"]).into()));
            } else if message["id"] == self.serial {
                return message["result"].take();
            }
        }
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_screen(&mut self, width: u32, scheme: &str) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", &size);
        self.call(
            "Emulation.setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Loads a page afresh, and waits until it shows a view.
    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", &json!({"url": "about:blank"}));
        self.call("Page.navigate", &json!({"url": url}));
        self.await_value("document.querySelector('h1') !== null", &json!(true));
    }

    /// The value of an expression, or of the promise that it gives.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let expression = format!("(async () => {{ {HELPERS} return ({expression}); }})()");
        let mut answer = self
            .call("Runtime.evaluate", &json!({"expression": expression, "awaitPromise": true, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub fn await_value(&mut self, expression: &str, wanted: &Value) {
        eventually(&format!("{expression} to be {wanted}"), || {
            let found = self.evaluate(expression);
            if found == *wanted { Ok(()) } else { Err(found.to_string()) }
        });
    }

    /// Waits until the page's text, with single spaces, has each of these in it.
    #[track_caller]
    pub fn await_text(&mut self, wanted: &[&str]) {
        eventually(&format!("the page to show {wanted:?}"), || {
            let shown = self.evaluate("line(document.body)");
            let missing = Vec::from_iter(wanted.iter().filter(|part| !text(&shown).contains(**part)));
            if missing.is_empty() { Ok(()) } else { Err(format!("no {missing:?} in {:.4000}", text(&shown))) }
        });
    }

    /// Clicks, with the mouse, the first link or button whose label or text starts with this.
    #[track_caller]
    pub fn click(&mut self, label: &str) {
        let locate = format!(
            "all('a, button').filter((it) => (it.ariaLabel ?? line(it)).startsWith({})).slice(0, 1).map((it) => {{
                it.scrollIntoView({{block: 'center', inline: 'center'}});
                const box = it.getClientRects()[0];
                return {{x: box.x + box.width / 2, y: box.y + box.height / 2, button: 'left', clickCount: 1}};
            }})[0]",
            json!(label)
        );
        let mut event =
            eventually(label, || Some(self.evaluate(&locate)).filter(Value::is_object).ok_or("no such link"));
        for kind in ["mousePressed", "mouseReleased"] {
            event["type"] = kind.into();
            self.call("Input.dispatchMouseEvent", &event);
        }
    }

    /// Presses a key such as `Tab`, `Enter` or `ArrowDown`, or types one character.
    #[track_caller]
    pub fn press(&mut self, key: &str) {
        let codes = [("Tab", 9), ("Enter", 13), ("End", 35), ("Home", 36), ("ArrowRight", 39), ("ArrowDown", 40)];
        let code = codes.iter().find(|(name, _)| *name == key).map_or(0, |(_, code)| *code);
        let typed = if key == "Enter" {
            "\r"
        } else if key.len() == 1 {
            key
        } else {
            ""
        };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                &json!({"type": kind, "key": key, "text": typed, "windowsVirtualKeyCode": code}),
            );
        }
    }

    /// Types this in place of what the search field has.
    #[track_caller]
    pub fn search(&mut self, words: &str) {
        self.evaluate("document.getElementById('find').select()");
        words.chars().for_each(|character| self.press(&character.to_string()));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        _ = self.child.wait();
    }
}
